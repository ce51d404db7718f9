"""Serving the bundles of release 0.1.0, whose graphs contain only the last layers of their models.

The rest of each model is here, in NumPy, and must keep returning that release's predictions. This
package is frozen: it implements the predictor interfaces, subclasses no implementation of them, and
is imported only by the loader.
"""
