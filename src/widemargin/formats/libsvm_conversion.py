"""Pickles of 0.1 look for this class here."""

from widemargin.formats.libsvm.conversion import ImportedModel as ImportedModel
