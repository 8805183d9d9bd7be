"""The neighbours, graphs and axes that several methods share."""
