"""A report as text, Markdown, JUnit or HTML."""
