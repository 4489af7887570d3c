"""From a GenericWorkflow and its settings to a DAG. Writes nothing."""
