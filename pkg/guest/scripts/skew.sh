# shellcheck shell=sh
# Stops the services that would put a clock right while it is to be off (SKEWED), and starts them again afterwards.
time_services=/run/mctl-time-services
if [ "$SKEWED" = true ] && [ -d /run/systemd/system ]; then
	for service in $(systemctl list-units --state=active --plain --no-legend systemd-timesyncd.service 'chrony*.service' '*ntp*.service' | cut -d ' ' -f 1); do
		echo "$service" >>"$time_services"
		systemctl stop -- "$service"
	done
elif [ -e "$time_services" ]; then
	xargs systemctl start --no-block -- <"$time_services" || :
	rm "$time_services"
fi
