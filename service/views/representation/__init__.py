"""Views of how a layer is organised."""
