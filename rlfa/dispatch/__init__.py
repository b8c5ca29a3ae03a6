"""Who runs which blocks of a study, and where finished ones are kept."""
