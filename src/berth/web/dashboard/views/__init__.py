"""One module for each view: from the figures to what its page draws. Times are Unix seconds or RFC 3339."""
