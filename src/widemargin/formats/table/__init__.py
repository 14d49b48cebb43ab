"""Reading and writing tables: text files and workbooks."""
