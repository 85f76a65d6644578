"""What compiled code runs on: vectors, compiling, threads, aligned memory and LAPACK."""
