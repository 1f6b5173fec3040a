"""What every command needs for a run: its folder, checked settings, devices, progress display and errors."""
