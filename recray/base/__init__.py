"""What every layer needs: errors, seeds, files, the stored format and the console."""
