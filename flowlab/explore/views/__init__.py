"""One module for each view: a function from the values of a page's controls to its words and figures.

Their source is shown for users to copy, so they use only the public names of flowlab. An import from
another module of this folder is replaced there by that module's source.
"""
