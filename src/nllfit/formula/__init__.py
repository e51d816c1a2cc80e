"""From text to terms, and from terms to blocks of design columns."""
