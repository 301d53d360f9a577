"""The update rules as plain classes, with their losses and optimizer step."""
