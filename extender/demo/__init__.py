"""The simulated cluster of `stowage serve --demo`. The extender that schedules on it is the real one."""
