"""The web app of `broadsheet review`, in which people browse predictions and label pages and articles."""
