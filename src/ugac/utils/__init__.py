"""What every layer uses: errors, settings, progress, devices and processes."""
