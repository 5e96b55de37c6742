"""What every capability reads: core kinds, quantities, selectors and manifests."""
