"""Azure Blob Storage and ADLS Gen2, by the Blob service's REST API."""
