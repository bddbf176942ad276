"""Run nets and plans over a workspace whose blobs change."""
