"""What every long-running controller needs: informers, queues, status writes, leader election and Events."""
