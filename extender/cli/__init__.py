"""The commands. `app` imports all of them at startup, so they import slow-loading modules lazily."""
