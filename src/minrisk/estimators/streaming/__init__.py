"""Tables that come in parts: from a polars LazyFrame or a Dask collection to streamed rows."""
