from distcl.methods.er import Er


class Mine(Er):
    def consolidate(self, task):
        task.diagnostics["known"] = task.classes.stop
