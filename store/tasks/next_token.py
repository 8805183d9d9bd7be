"""Each row is a place in a text, and its label is the token to be written there."""

from .single_label import SingleLabel


class NextToken(SingleLabel):
    """Classes are the tokens of a vocabulary, so the labels spell the text."""

    name = "next-token"
    predicts_tokens = True
