"""One reader for each label format. A reader returns `ParsedAnnotations`."""
