"""Any file or frame as typed columns, in Polars. Knows no medicine."""
