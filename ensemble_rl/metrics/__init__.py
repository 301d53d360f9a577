"""Episode statistics, diagnostics, evaluation and logging."""
