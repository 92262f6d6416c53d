"""The gRPC services, on grpcio."""
