"""How the numeric code runs: compilation, vector registers, threads and safe writes."""
