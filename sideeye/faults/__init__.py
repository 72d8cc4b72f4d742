"""From a recording to worlds or injections, a module per fault. Pure."""
