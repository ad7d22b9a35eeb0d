"""The worker processes and threads behind parallel maps and runners."""
