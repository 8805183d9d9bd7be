"""How well a layer serves new classifiers, which is how an encoder is judged."""
