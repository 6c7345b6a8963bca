// Loads xterm.js in the terminal's frame, whose policy allows the styles that it writes. terminal.js takes it from here.

import * as xterm from "./vendor/xterm.js"

window.xterm = xterm
