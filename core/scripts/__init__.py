"""Scripts: reading their code, and running it in an interpreter that has nothing but the calls it is given."""
