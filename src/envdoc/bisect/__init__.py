"""From a request to the change that is to blame. docs/architecture.md lists the steps."""
