"""Hold the user's directory: guards, locks, restore records, and what is kept aside."""
