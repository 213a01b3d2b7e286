"""PDF files: opening and rendering them, and converting the text and pictures of a page to ALTO."""
