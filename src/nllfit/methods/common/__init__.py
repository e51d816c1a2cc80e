"""The ideas that several methods share, each written once. Nothing here knows any one method."""
