"""Keep a terminal in the modes that a command sets on the pseudo-terminal that stands for it."""

import contextlib
import termios
import tty


class TerminalModes:
    """curses turns echo and line editing off through its output, and then reads from its input.

    Only changes are passed on, since other programs set the real terminal through their input.
    """

    def __init__(self, pseudo: int, real: int) -> None:
        self._pseudo, self._real = pseudo, real
        mode = termios.tcgetattr(pseudo)
        mode[tty.OFLAG] &= ~termios.OPOST  # the real terminal does that, once
        termios.tcsetattr(pseudo, termios.TCSANOW, mode)
        self._last = termios.tcgetattr(pseudo)

    def pass_on(self) -> None:
        with contextlib.suppress(termios.error):  # either has gone
            before, now = self._last, termios.tcgetattr(self._pseudo)
            if now == before:
                return
            self._last, real = now, termios.tcgetattr(self._real)
            for flags in (tty.IFLAG, tty.OFLAG, tty.LFLAG):
                changed = before[flags] ^ now[flags]
                real[flags] = real[flags] & ~changed | now[flags] & changed
            for index in (termios.VMIN, termios.VTIME):
                real[tty.CC][index] = now[tty.CC][index]
            termios.tcsetattr(self._real, termios.TCSANOW, real)
