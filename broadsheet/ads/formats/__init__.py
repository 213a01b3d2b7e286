"""Parsers of OCR and METS files."""
