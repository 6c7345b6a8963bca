"""Which tests `scripts/test windows` runs when it is given no file. They have to fit into ten minutes of Wine."""

# Besides these, every file that is named test_windows_*.py.
FILES = (
    "system",
    "wire",
    "workspace",
    "agent/test_api.py",
    "agent/test_delivery.py",
    "cli/test_completion.py",
    "cli/test_mesh.py",
    "features/claims",
    "features/endpoints",
    "features/search",
    "features/tasks/test_requests.py",
    "feedback",
    "machines/test_backup.py",
    "machines/test_invitations.py",
    "runs/test_commands.py",
    "tools/test_mcp.py",
    "tools/test_sdk.py",
    "views/test_web.py::test_the_link_works_once_and_only_the_dashboards_own_pages_get_in",
)

# The tests in those files that are skipped, each with what it needs. One that opens a terminal skips itself.
NEEDS_POSIX = {
    "test_a_cancelled_read_clears_nothing_and_concurrent_reads_share_nothing": "SIGSTOP",
    "test_an_installed_stub_completes_in_a_real_bash_and_runs_no_file_name": "bash",
    "test_the_catalog_is_managed_from_the_command_line_with_no_mesh": "cp as its editor",
    "test_up_is_idempotent_and_down_keeps_the_data_under_an_awkward_home": "quotes in a folder's name",
}
