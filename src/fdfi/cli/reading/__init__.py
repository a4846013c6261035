"""Tables as people save them: read as meant, or refused with the option that settles the doubt."""
