"""The HTTP server, the dashboard, and the HTML and SVG components that all pages share."""
