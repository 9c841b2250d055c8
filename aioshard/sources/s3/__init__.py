"""S3 and compatible stores: our own requests for plain buckets, the SDK's for all the rest."""
