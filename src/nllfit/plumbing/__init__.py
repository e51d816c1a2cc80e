"""What any program needs: threads, progress, safe writing, checks of arguments, and spellings."""
