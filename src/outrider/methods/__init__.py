"""One folder for each family of methods: settings, presets and the loop."""
