package expression

// Functions such as getHours take the name of a time zone, and the container image has no zone files.
import _ "time/tzdata"
