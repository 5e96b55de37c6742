"""The scheduler over RabbitMQ: workers propose nodes, and one coordinator checks them and binds."""
