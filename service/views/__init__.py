"""The questions that the viewer and the HTTP API ask. A server answers on demand, and a report holds answers."""
