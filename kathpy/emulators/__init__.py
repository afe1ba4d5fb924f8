"""Optional emulators of machine code. Nothing imports them until a launch needs one."""
