"""What every other package needs: errors, wording, text, threads, and replacing a file."""
