"""The report's charts, as SVG with a caption.

Each is rendered at the width of a phone screen. Class names go in the HTML, where they can wrap.
"""
