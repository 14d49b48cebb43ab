"""How the numeric code runs: compilation, vector registers and threads."""
