@echo off
rem Runs the cotal command from a clone on Windows, installing what it needs first.
setlocal
rem Or a file named python in the working folder would be run.
set NoDefaultCurrentDirectoryInExePath=1
set finder=python
py -3 -c "" >nul 2>&1 && set finder=py -3
if exist "%~dp0..\.venv\run.installed" set finder="%~dp0..\.venv\Scripts\python.exe"
if defined PYTHON set finder="%PYTHON%"
%finder% -I "%~dp0setup_windows.py" || exit /b 1
endlocal
"%~dp0..\.venv\Scripts\cotal.exe" %*
